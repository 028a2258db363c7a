// Follows the manual's `useChat` example: renders its hook, asks to cancel an order, and approves.
import { Window } from "happy-dom";
import { createElement, useEffect } from "react";
import { createRoot } from "react-dom/client";

function Page() {
  const { messages, sendMessage, addToolApprovalResponse } = useToolgate(conversationId);
  const parts = messages.flatMap((message) => message.parts);
  const asked = parts.find((part) => part.state === "approval-requested")?.approval.id;
  useEffect(() => void (asked && addToolApprovalResponse({ id: asked, approved: true })), [asked]);
  const send = () => sendMessage({ text: "Cancel order 1043" });
  return createElement("button", { onClick: send }, parts.map((part) => part.text).join(" "));
}

const { document } = (globalThis.window = new Window());
createRoot(document.body).render(createElement(Page));
process.once("beforeExit", () => {
  document.querySelector("button").click();
  process.once("beforeExit", () => show(document.body.textContent));
});
