// The browser's side of the chat, which page.py wires to Gradio's events.
//
// A message goes from the box to an outbox at once, and from there to the server, one at a time. It leaves the
// outbox for a new receipt, or else returns to the box. After a lost connection Gradio reloads the page, so the
// tab stores the outbox, what is filled in, and the key of its conversation.
window.pame = (() => {
  const UNCHANGED = { __type__: "update" };
  const find = (selector) => document.querySelector(selector);
  const textarea = () => find("#message textarea");
  // Storage may be forbidden or full, and then only a reload loses anything.
  const attempt = (action) => { try { return action(); } catch { return null; } };

  const begun = () => ({ key: crypto.getRandomValues(new Uint32Array(4)).join("-"), receipt: "", outbox: [] });
  const tab = attempt(() => JSON.parse(sessionStorage.pame)) ?? { ...begun(), filledIn: null };
  attempt(() => delete sessionStorage.pame); // or a copy of the tab would share its conversation
  let calls = 1; // that have yet to settle. The first is the page's loading
  let isRestored = false;
  // The types of each. A comparison is of the last message, so it waits for the outbox.
  const comparison = { due: null, running: null };

  addEventListener("pagehide", () => {
    // Gradio reports no change while it is disconnected.
    if (isRestored && tab.filledIn) tab.filledIn[0].text = textarea()?.value ?? tab.filledIn[0].text;
    attempt(() => (sessionStorage.pame = JSON.stringify(tab)));
  });

  function moveOn() {
    const waiting = tab.outbox.filter((message) => !message.hasArrived).map(({ text }) =>
      Object.assign(document.createElement("div"), { className: "bubble waiting", textContent: text.slice(0, 2000) }));
    find("#outbox")?.replaceChildren(...waiting);
    document.body.classList.toggle("comparing", Boolean(comparison.due ?? comparison.running));
    if (calls) return;
    if (tab.outbox[0]?.files) {
      tab.outbox[0].isSent = true;
      dispatch("#dispatch");
    } else if (comparison.due && !tab.outbox.length) {
      Object.assign(comparison, { due: null, running: comparison.due });
      dispatch("#dispatch-comparison");
    }
  }

  function dispatch(button) {
    calls += 1;
    find(button).click();
  }

  const joined = (messages) => ({
    text: messages.map(({ text }) => text).filter(Boolean).join("\n"),
    files: messages.flatMap(({ files }) => files ?? []),
  });

  // Not through Gradio, whose updates come a moment later, and wipe out what has been typed in it.
  function write(text) {
    textarea().value = text;
    textarea().dispatchEvent(new Event("input", { bubbles: true }));
  }

  function takeText() {
    const text = textarea().value;
    const hasFreeFiles = find("#message .thumbnails") && tab.outbox.every(({ files }) => files);
    if (!text.trim() && !hasFreeFiles) return;
    write("");
    tab.outbox.push({ text, files: null });
    moveOn();
    find("#log").scrollTop = 0; // its end
    find("#log").scrollIntoView({ block: "nearest" });
  }

  // Gradio ends no call whose connection breaks after it has begun, so a wait asks whether the server is there.
  const UNANSWERED = '<p class="notice" role="alert">The server did not answer. Check that it is running, and try again.</p>';
  setInterval(() => {
    if (!find("#rewritten .writing, body.comparing")) return;
    fetch("config", { method: "HEAD" }).catch(() => {
      document.body.classList.remove("comparing");
      Object.assign(find("#rewritten .writing") ?? {}, { className: "", innerHTML: UNANSWERED });
    });
  }, 2000);

  const isEnter = ({ key, shiftKey, target }) => key === "Enter" && !shiftKey && target === textarea();
  addEventListener("keypress", (event) => isEnter(event) && takeText(), true);
  addEventListener("click", ({ target }) => target.closest?.("#message .submit-button") && takeText(), true);

  return {
    // Gradio calls it after each Enter, once any upload has ended.
    takeFiles({ files }) {
      const waiting = tab.outbox.filter((message) => !message.files);
      waiting.forEach((message, place) => (message.files = place ? [] : [...files]));
      const buttons = waiting.length ? [...document.querySelectorAll("#message .delete-button")] : [];
      buttons.slice(0, files.length).reverse().forEach((button) => button.click());
      moveOn();
    },

    next: (session, _, ...rest) => [session, joined(tab.outbox.slice(0, 1)), ...rest.slice(0, -2), tab.key, tab.receipt],

    // A text that is over the limit is cut to just over it, so that the server gets it, and says so.
    sendable(values, limit) {
      const cut = (text) => Array.from(text.slice(0, 2 * limit + 2), (letter) =>
        (/\p{Cs}/u.test(letter) ? "\ufffd" : letter)).slice(0, limit + 1).join("");
      return JSON.parse(JSON.stringify(values), (_, value) => (typeof value === "string" ? cut(value) : value));
    },

    askComparison(types) {
      const isRunning = comparison.running?.join() === types.join() && !tab.outbox.length;
      comparison.due = isRunning ? null : [...types];
      moveOn();
    },

    nextComparison: (session) => [session, comparison.running ?? [], tab.key, tab.receipt],

    arrived() {
      if (tab.outbox[0]?.isSent) tab.outbox[0].hasArrived = true;
      moveOn();
    },

    settle(box, receipt) {
      calls -= 1;
      let returned = [];
      if (tab.outbox[0]?.isSent) {
        if (receipt && receipt !== tab.receipt) tab.outbox.shift();
        else returned = tab.outbox.splice(0); // with those that were to follow it
      }
      tab.receipt = receipt;
      comparison.running = null;
      if (returned.length) comparison.due = null;
      moveOn();
      const restored = joined([...returned, { text: textarea().value, files: box.files }]);
      if (returned.length) write(restored.text);
      return [restored.files.length > box.files.length ? restored : UNCHANGED];
    },

    keep(...values) {
      if (isRestored) tab.filledIn = values;
    },

    restore(box, ...others) {
      isRestored = true;
      for (const message of tab.outbox) message.files ??= [];
      if (tab.filledIn) return (tab.filledIn = [joined([tab.filledIn[0], box]), ...tab.filledIn.slice(1)]);
      tab.filledIn = [box, ...others];
      return tab.filledIn.map(() => UNCHANGED);
    },

    unanswered: () => [UNANSWERED],

    introduce: (session) => [session, tab.key, tab.receipt],

    forget() {
      calls += 1;
      comparison.due = null;
      Object.assign(tab, begun()); // which holds also if the server never hears of it
      moveOn();
    },
  };
})();
