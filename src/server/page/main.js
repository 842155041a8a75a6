// Finds out what is served, and keeps the panel current.
import { get } from "./api.js";
import { setChoices, setModel } from "./chat.js";
import { byId } from "./dom.js";
import { showLoad, showPlan } from "./panel.js";

const POLL_MILLISECONDS = 1000;
let connected = false;
let refusedKey = null;

function showStatus(text) {
  // A screen reader announces each change.
  if (byId("status").textContent !== text) byId("status").textContent = text;
  byId("status").classList.toggle("ready", connected);
}

async function refresh() {
  const key = byId("key").value;
  try {
    // The server may have come back with another model.
    if (!connected) {
      const { data: models } = await get("v1/models");
      const plan = await get("plan");
      byId("model").textContent = models[0].id;
      setChoices(models);
      setModel(plan);
      showPlan(plan);
    }
    showLoad(await get("load"));
    connected = true;
    refusedKey = null;
    showStatus("Ready");
  } catch (error) {
    connected = false;
    refusedKey = error.status === 401 ? key : null;
    if (refusedKey === null) showStatus(error.status ? error.message : "No answer from the server");
    else showStatus(key ? "Wrong API key" : "Needs an API key");
  }
}

// Adapters may have been loaded while the user was elsewhere.
addEventListener("focus", async () => {
  const list = connected && (await get("v1/models").catch(() => null));
  if (list) setChoices(list.data);
});

for (;;) {
  if (!document.hidden && byId("key").value !== refusedKey) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
