// Shows the image of a link marked data-zoom in a dialog that fills the window. The browser's scrolling pans it.

import { all, isPressed, make, press } from "./dom.js";

const STEP = 1.5;
const LARGEST_SCALE = 16;
const VIEWS = { g: ["red-free", "Red-free"], c: ["contrast", "Contrast"] };

const button = (label, key, onclick) => make("button", { type: "button", onclick }, label, make("kbd", {}, key));

const image = make("img", { alt: "", draggable: false, onload: () => zoomTo(scale) });
const pane = make("div", { className: "pane", tabIndex: 0 }, image);
const title = make("b");
const views = Object.entries(VIEWS).map(([key, [name, label]]) => ({ name, key, toggle: button(label, key.toUpperCase(), toggleView) }));
const commands = {
  p: button("Previous", "P", () => move(-1)),
  z: button("Next", "Z", () => move(1)),
  ...Object.fromEntries(views.map(({ key, toggle }) => [key, toggle])),
  "-": button("Smaller", "−", () => zoomTo(scale / STEP)),
  "+": button("Larger", "+", () => zoomTo(scale * STEP)),
  0: button("Whole", "0", () => zoomTo(1)),
};
const close = button("Close", "Esc", () => dialog.close());
const dialog = make("dialog", { id: "zoom", ariaLabel: "Zoom" }, make("header", {}, title, ...Object.values(commands), close), pane);
let link = null;
let scale = 1;

image.onerror = () => (title.textContent = `${link.dataset.zoom}: this image could not be loaded.`);

function load() {
  const address = new URL(link.href);
  for (const { name, toggle } of views) {
    toggle.hidden = !("views" in link.dataset);
    if (isPressed(toggle) && !toggle.hidden) address.searchParams.set(name, "1");
  }
  image.src = address;
}

function toggleView(event) {
  press(event.currentTarget, !isPressed(event.currentTarget));
  load();
}

export function showZoomed(chosen) {
  link = chosen;
  scale = 1;
  title.textContent = link.dataset.zoom;
  commands.p.hidden = commands.z.hidden = all("a[data-zoom]").length < 2;
  image.removeAttribute("src"); // the last image must not stand under this one's title
  if (!dialog.open) document.body.appendChild(dialog).showModal();
  pane.focus();
  load();
}

function move(steps) {
  const links = all("a[data-zoom]");
  showZoomed(links.at((links.indexOf(link) + steps) % links.length));
}

// The part of the image that is at `point` in the window stays there.
function zoomTo(wanted, point) {
  const frame = pane.getBoundingClientRect();
  const { clientX, clientY } = point ?? { clientX: frame.x + frame.width / 2, clientY: frame.y + frame.height / 2 };
  const before = image.getBoundingClientRect();
  scale = Math.min(Math.max(wanted, 1), LARGEST_SCALE);
  const fitted = Math.min(frame.width, (frame.height * image.naturalWidth) / image.naturalHeight);
  image.style.width = `${Math.floor(fitted * scale)}px`;
  const after = image.getBoundingClientRect();
  pane.scrollLeft += after.x + ((clientX - before.x) / before.width) * after.width - clientX;
  pane.scrollTop += after.y + ((clientY - before.y) / before.height) * after.height - clientY;
}

pane.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomTo(scale * STEP ** (-Math.max(-100, Math.min(event.deltaY, 100)) / 150), event);
}, { passive: false });
pane.addEventListener("dblclick", (event) => zoomTo(scale > 1 ? 1 : 3, event));
pane.addEventListener("pointermove", (event) => {
  if (event.pointerType === "mouse" && event.buttons) pane.scrollBy(-event.movementX, -event.movementY);
});

// No key may reach the page behind, where it could sign the visit.
document.addEventListener("keydown", (event) => {
  if (!dialog.open) return;
  event.stopPropagation();
  const command = commands[event.key === "=" ? "+" : event.key.toLowerCase()];
  if (command && !command.hidden && !event.ctrlKey && !event.metaKey && !event.altKey) command.click();
}, { capture: true });

document.addEventListener("click", (event) => {
  const chosen = event.target.closest("a[data-zoom]");
  if (!chosen || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  showZoomed(chosen);
});
