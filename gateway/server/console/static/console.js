// Live updates, local times and keyboard shortcuts. Every page also works without JavaScript.

const ARMING_MS = 500;
const HIDDEN_POLL_MS = 10_000;
const RETRY_MS = 2_000;
const SHORTEST_POLL_MS = 300;
const TIME_FORMATS = {
  clock: { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" },
  get date() {
    return { ...this.clock, day: "numeric", month: "short" };
  },
};

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const title = document.title;

function fromNow(moment) {
  const seconds = (moment - Date.now()) / 1000;
  const units = [["day", 86_400], ["hour", 3_600], ["minute", 60]];
  const [unit, size] = units.find(([, each]) => Math.abs(seconds) >= each) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en").format(Math.round(seconds / size), unit);
}

function showTimes(selector = "time") {
  for (const element of all(selector)) {
    const moment = new Date(element.dateTime);
    const format = TIME_FORMATS[element.dataset.style];
    element.textContent = format ? moment.toLocaleString("en", format) : fromNow(moment);
    element.title = moment.toString();
  }
}

// Briefly disables new controls, so that a click meant for the old content cannot answer the new.
async function arm(root) {
  const answers = all("fieldset", root);
  for (const each of answers) each.disabled = true;
  await sleep(ARMING_MS);
  for (const each of answers) each.disabled = Boolean(each.closest(".gone"));
}

function swap(old, fresh) {
  if (old.dataset.state === fresh.dataset.state && !old.matches(".gone")) return old;
  const focused = old.contains(document.activeElement);
  if (old.open) fresh.open = true;
  old.replaceWith(fresh);
  if (focused) fresh.querySelector("summary")?.focus();
  arm(fresh);
  return fresh;
}

// An item that was answered elsewhere stays, greyed out, so that nothing moves under the pointer.
function retire(element) {
  element.classList.add("gone");
  for (const each of all("fieldset", element)) each.disabled = true;
  element.querySelector("header .end").textContent = "No longer waiting";
}

function reconcile(list, fresh) {
  const isQueue = list.dataset.live === "append";
  const wanted = [...fresh.children];
  for (const old of [...list.children]) {
    const transient = "transient" in old.dataset;
    if (!transient && wanted.some((each) => each.id === old.id)) continue;
    if (isQueue && !transient) retire(old);
    else old.remove();
  }
  let previous = null;
  for (const each of wanted) {
    const old = document.getElementById(each.id);
    if (old) {
      previous = swap(old, each);
      continue;
    }
    if (isQueue) list.append(each);
    else if (previous) previous.after(each);
    else list.prepend(each);
    previous = each;
    arm(each);
  }
}

async function load(address) {
  const reply = await fetch(address);
  if (reply.redirected) location.assign(location.href.split("#")[0]);
  if (reply.redirected || !reply.ok) throw new Error(`${address} gave ${reply.status}`);
  return reply;
}

async function refresh() {
  const lists = all("[data-live]");
  if (!lists.length) return;
  const html = await (await load(location.href)).text();
  const fresh = all("[data-live]", new DOMParser().parseFromString(html, "text/html"));
  lists.forEach((list, index) => reconcile(list, fresh[index]));
  showTimes();
  watchDiffs();
}

// A diff is fetched when it first comes into view. If that fails, the list of paths stays.
const diffs = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting && target.dataset.diff) showDiff(target).catch(() => {});
  }
});

async function showDiff(place) {
  const address = place.dataset.diff;
  delete place.dataset.diff;
  diffs.unobserve(place);
  const html = await (await load(address)).text();
  const patch = new DOMParser().parseFromString(html, "text/html").querySelector(".patch");
  if (patch) place.replaceChildren(patch);
}

function watchDiffs() {
  for (const place of all("[data-diff]")) diffs.observe(place);
}

function showCounts(pulse) {
  for (const badge of all("[data-count]")) badge.textContent = pulse[badge.dataset.count] || "";
  document.title = pulse.approvals ? `(${pulse.approvals}) ${title}` : title;
}

// A browser allows six connections per host, so a hidden tab polls instead of holding one open.
async function follow() {
  const { session } = document.body.dataset;
  const offline = document.getElementById("offline");
  let seen = "";
  for (;;) {
    try {
      const query = new URLSearchParams({ seen: document.hidden ? "" : seen });
      if (session) query.set("session", session);
      const pulse = await (await load(`/console/pulse?${query}`)).json();
      showCounts(pulse);
      if (pulse.state !== seen) await refresh();
      seen = pulse.state;
      offline.hidden = true;
      await (document.hidden ? untilVisible(HIDDEN_POLL_MS) : sleep(SHORTEST_POLL_MS));
    } catch {
      await sleep(RETRY_MS);
      offline.hidden = false;
      seen = "";
    }
  }
}

function untilVisible(ms) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, ms);
  });
}

// No single key answers an approval: `a` and `d` focus the control, and Enter presses it.
function onKey(event) {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form.requestSubmit();
  }
  const current = target.closest("[data-item]");
  if (key === "Escape") current ? current.focus() : target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=radio]), textarea, select")) return;
  const items = all("[data-item]:not(.gone)");
  let next;
  if (key === "j" || key === "k") {
    next = items[current ? items.indexOf(current) + (key === "j" ? 1 : -1) : 0];
  } else {
    const scope = key === "/" ? document : (current ?? items[0] ?? document);
    next = all("[data-key]", scope).find((each) => each.dataset.key === key);
  }
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

document.addEventListener("keydown", onKey);
setInterval(() => showTimes("time[data-style=relative]"), 1_000);
showTimes();
watchDiffs();
arm(document);
follow();
