// Keeps each `data-live` part of the page up to date, and sends each `data-post` button.
const trouble = document.getElementById("trouble");
const outcome = document.getElementById("outcome");
const openedInTrouble = trouble.textContent !== "";
let latestLook = 0;
let outcomeTimer;

// fetch refuses a URL that holds a password, as the page's own may.
export const ask = (path, options) =>
  fetch(location.origin + path, { signal: AbortSignal.timeout(15000), ...options });

export async function every(seconds, work) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (!document.hidden) await work();
  }
}

// In place, so that focus and scrolling stay. A button that now does something else is replaced.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  olds.forEach((child, at) => (freshes[at] ? patch(child, freshes[at]) : child.remove()));
  old.append(...freshes.slice(olds.length));
}

async function refresh() {
  const look = ++latestLook;
  try {
    const answer = await ask(location.pathname);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (look !== latestLook) return;
    if (answer.ok && openedInTrouble) return location.reload();
    trouble.textContent = page.getElementById("trouble").textContent;
    for (const part of answer.ok ? page.querySelectorAll("[data-live]") : []) {
      patch(document.getElementById(part.id), part);
    }
  } catch {
    trouble.textContent = "Flower does not answer.";
  }
}

document.addEventListener("click", async ({ target }) => {
  const { post, confirm: question } = target.dataset;
  if (!post || (question && !confirm(question))) return;
  let [text, worked] = ["Flower does not answer.", false];
  try {
    const answer = await ask(post, { method: "POST" });
    [text, worked] = [answer.ok ? (await answer.json()).message : await answer.text(), answer.ok];
  } finally {
    outcome.textContent = text;
    outcome.className = worked ? "" : "failed";
    clearTimeout(outcomeTimer);
    outcomeTimer = setTimeout(() => (outcome.textContent = ""), worked ? 4000 : 15000);
    await refresh();
  }
});

every(2, refresh);
