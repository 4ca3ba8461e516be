// Loads the image and its mask, in the views that the buttons choose. It sends "change" when either loads or fails.

import { all, byId, isPressed, press } from "../dom.js";

export class Images extends EventTarget {
  // By the ID of the element: "loading", "shown" or "failed".
  #states = new Map();
  #attempts = 0;

  constructor(sketch) {
    super();
    this.sketch = sketch;
    for (const id of ["image", "mask"]) {
      byId(id).addEventListener("load", () => this.#note(id, "shown"));
      byId(id).addEventListener("error", () => byId(id).hasAttribute("href") && this.#note(id, "failed"));
    }
    for (const button of all("[data-view]")) {
      button.onclick = () => {
        press(button, !isPressed(button));
        this.load();
      };
    }
    byId("load-again").onclick = () => {
      this.#attempts += 1;
      this.load();
    };
    this.load();
  }

  get areShown() {
    return [...this.#states.values()].every((state) => state === "shown");
  }

  load() {
    const views = all("[data-view]").filter(isPressed).map((button) => button.dataset.view);
    this.#request("image", this.sketch.given.image, views);
    this.#request("mask", this.sketch.given.mask, []);
  }

  #request(id, path, views) {
    if (!path) {
      byId(id).removeAttribute("href");
      return this.#note(id, "shown");
    }
    const address = new URL(path, location);
    for (const view of views) address.searchParams.set(view, "1");
    if (this.#attempts) address.searchParams.set("attempt", this.#attempts);
    if (byId(id).getAttribute("href") === address.href) return;
    // While another view of the same image loads, the last one stays on the screen.
    if (id === "mask" || this.#states.get(id) !== "shown") this.#note(id, "loading");
    byId(id).setAttribute("href", address);
  }

  #note(id, state) {
    this.#states.set(id, state);
    byId("viewer").classList.toggle("not-loaded", !this.areShown);
    byId("image-error").hidden = ![...this.#states.values()].includes("failed");
    this.dispatchEvent(new Event("change"));
  }
}
