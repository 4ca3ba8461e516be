// The shapes on the screen: those that are saved, under the grader's unsaved changes. It sends a "change" event.

import { keep, ownDraft } from "../drafts.js";
import { asAllowed, definition, isSame } from "./shapes.js";

export class Sketch extends EventTarget {
  #past = [];
  #future = [];
  // The name of the chosen structure, the number of its chosen handle, and whether the next stroke redraws it.
  selected = null;
  handle = null;
  drawing = false;

  constructor(given) {
    super();
    this.given = given;
    this.state = { modality: given.modality, changes: {} };
    const draft = given.editable && ownDraft()?.sketch;
    if (draft && given.modalities[draft.modality]) {
      this.#past = [this.state];
      this.state = { modality: draft.modality, changes: this.#completed(draft.changes, draft.savedShapes) };
    }
  }

  get structures() {
    return this.given.modalities[this.state.modality]?.structures ?? [];
  }

  get shapes() {
    return { ...this.given.shapes, ...this.state.changes };
  }

  get isChanged() {
    return Object.keys(this.state.changes).length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  structure(name = this.selected) {
    return this.structures.find((each) => each.name === name);
  }

  // The shape in the form in which it may be changed, or null if it may not.
  editable(name = this.selected) {
    const [shape, structure] = [this.shapes[name], this.structure(name)];
    return shape && structure && this.given.editable ? asAllowed(shape, structure.type) : null;
  }

  choose(selected, { handle = null, drawing = Boolean(selected) && !this.shapes[selected] } = {}) {
    Object.assign(this, { selected, handle, drawing });
    this.dispatchEvent(new Event("change"));
  }

  // One step that can be undone. With `continuing`, it extends the last step, as in a drag.
  change(shapes, { continuing = false, modality = this.state.modality } = {}) {
    if (!continuing) this.#past.push(this.state);
    this.#future = [];
    const earlier = modality === this.state.modality ? this.state.changes : {};
    this.#become({ modality, changes: { ...earlier, ...shapes } });
  }

  undo({ permanently = false } = {}) {
    if (!this.#past.length) return;
    if (!permanently) this.#future.push(this.state);
    this.#become(this.#past.pop());
  }

  redo() {
    if (!this.canRedo) return;
    this.#past.push(this.state);
    this.#become(this.#future.pop());
  }

  // Call this after an answer from the server. A change that it has `saved` remains only if it was dragged on meanwhile.
  rebase(given, saved) {
    const savedBefore = this.given.shapes;
    this.given = given;
    const modality = given.modalities[this.state.modality] ? this.state.modality : given.modality;
    const unsaved = Object.entries(this.state.changes).filter(([name, shape]) => !(saved && name in saved && isSame(saved[name], shape)));
    const changes = modality === this.state.modality ? this.#completed(Object.fromEntries(unsaved), savedBefore) : {};
    if (saved || modality !== this.state.modality) [this.#past, this.#future] = [[{ modality, changes: {} }], []];
    this.#become({ modality, changes });
  }

  // If somebody has undone the outlines that a draft was built on, the draft takes them over, so it can still be saved.
  #completed(changes, savedBefore) {
    const vanished = Object.entries(savedBefore).filter(([name]) => !(name in this.given.shapes));
    return Object.keys(changes).length ? { ...Object.fromEntries(vanished), ...changes } : changes;
  }

  #become({ modality, changes }) {
    const differing = Object.entries(changes).filter(([name, shape]) => !isSame(shape, this.given.shapes[name]));
    this.state = { modality, changes: Object.fromEntries(differing.map(([name, shape]) => [name, definition(shape)])) };
    keep("sketch", this.isChanged ? { ...this.state, savedShapes: this.given.shapes } : null);
    this.dispatchEvent(new Event("change"));
  }
}
