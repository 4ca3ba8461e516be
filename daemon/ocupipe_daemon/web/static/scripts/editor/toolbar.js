// The buttons that choose, draw and remove shapes. There is one for each structure that the modality declares.

import { all, byId, make, press } from "../dom.js";
import { boxOf, freed } from "./shapes.js";

const HOW_TO_DRAW = {
  ellipse: "Drag across the",
  outline: "Trace around, or drag across, the",
  curve: "Trace along the",
  point: "Click or tap on the",
};

export function followToolbar(sketch, viewport) {
  let built;

  // A shape that is out of view, or a point that may lie anywhere, needs the whole image.
  function choose(name) {
    sketch.choose(name);
    const [shape, structure] = [sketch.shapes[name], sketch.structure()];
    if (shape ? !viewport.contains(boxOf(shape).centre) : structure?.type === "point" && !structure.inside) viewport.showWhole();
  }

  function build() {
    const button = ({ name, label, colour }, index) => {
      const swatch = make("span", { className: "swatch" });
      swatch.style.color = colour;
      const made = make("button", {}, swatch, label[0].toUpperCase() + label.slice(1), ...(index < 9 ? [make("kbd", {}, index + 1)] : []));
      Object.assign(made.dataset, { select: name, key: index + 1 });
      made.onclick = () => choose(sketch.selected === name ? null : name);
      return made;
    };
    byId("structures").replaceChildren(...sketch.structures.map(button));
    const modalities = Object.entries(sketch.given.modalities).map(([name, { label }]) => new Option(label, name));
    byId("modality").replaceChildren(Object.assign(new Option("What does it show?", ""), { disabled: true }), ...modalities);
    byId("modality").hidden = modalities.length < 2;
    byId("drawing-tools").hidden = !sketch.given.editable;
  }

  function update() {
    const wanted = JSON.stringify([sketch.state.modality, sketch.given.modalities]);
    if (built !== wanted) build();
    built = wanted;
    const [structure, shape] = [sketch.structure(), sketch.editable()];
    byId("modality").value = sketch.state.modality ?? "";
    for (const button of all("[data-select]")) {
      press(button, button.dataset.select === sketch.selected);
      button.classList.toggle("missing", !sketch.shapes[button.dataset.select]);
    }
    // The buttons are disabled and not hidden, so that neither they nor the image move under the pointer.
    byId("draw").disabled = !structure;
    byId("free").disabled = !(shape?.type === "ellipse" && structure.type === "outline");
    byId("erase").disabled = !(shape && structure.optional);
    byId("step-back").disabled = !sketch.isChanged;
    byId("step-forward").disabled = !sketch.canRedo;
    byId("machine").disabled = !sketch.given.machine;
    press(byId("draw"), sketch.drawing);
    byId("hint").value = sketch.drawing && structure ? `${HOW_TO_DRAW[structure.type]} ${structure.label}, or press Enter.` : "";
  }

  byId("modality").onchange = ({ target }) => {
    if (sketch.isChanged && !confirm("Discard what you have drawn?")) return update();
    sketch.change({}, { modality: target.value });
    sketch.choose(sketch.structures[0].name);
    target.blur();
  };
  byId("draw").onclick = () => sketch.choose(sketch.selected, { drawing: !sketch.drawing });
  byId("free").onclick = () => sketch.change({ [sketch.selected]: freed(sketch.editable()) });
  byId("erase").onclick = () => sketch.change({ [sketch.selected]: null });
  byId("step-back").onclick = () => sketch.undo();
  byId("step-forward").onclick = () => sketch.redo();
  sketch.addEventListener("change", update);
}
