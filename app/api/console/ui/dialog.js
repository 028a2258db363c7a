// Asks before something is done.

import { h, newId } from "./dom.js";
import { form } from "./form.js";
import { button } from "./widgets.js";

/** `actions` are as in a form. The dialog closes when one succeeds, and shows the error of one that fails. */
export function ask({ title, body, fields = [], actions }) {
  const heading = h("h2", { id: newId(), tabindex: -1, autofocus: true }, title);
  const closing = actions.map((action) => ({
    ...action,
    run: (values) => action.run(values).then(() => dialog.close()),
  }));
  const cancel = button("Cancel", () => dialog.close(), "quiet");
  const dialog = h(
    "dialog",
    { "aria-labelledby": heading.id, onclose: () => dialog.remove() },
    h("div.stack", heading, body, form({ groups: [{ fields }], actions: closing, extras: cancel })),
  );
  document.querySelector("dialog")?.close();
  document.body.append(dialog);
  dialog.showModal();
}
