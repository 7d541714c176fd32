export const CONNECTION_ERROR = "pulcro is not responding. Start it again in the terminal: your work so far is saved.";

export const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

export function showError(container, text) {
  container.querySelector(":scope > [role=alert]")?.remove();
  const alert = Object.assign(document.createElement("p"), { className: "callout bad", role: "alert" });
  alert.textContent = text;
  container.append(alert);
  alert.scrollIntoView({ block: "nearest" });
}
