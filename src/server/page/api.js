// Paths are relative to the page, so that it works behind a proxy's prefix.
import { byId } from "./dom.js";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, { headers = {}, ...options } = {}) {
  const key = byId("key").value.trim();
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { headers, cache: "no-store", ...options });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error?.message ?? `The server answered ${response.status}`);
}

export const get = async (path) => (await request(path)).json();

// Posts a form or an object, and yields each event of the reply.
export async function* stream(path, body, signal) {
  const content = body instanceof FormData
    ? { body }
    : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await request(path, { method: "POST", signal, ...content });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the reply ended");
    const frames = (pending + value).split("\n\n");
    pending = frames.pop();
    for (const frame of frames.filter((text) => text.startsWith("data: "))) {
      if (frame === "data: [DONE]") return;
      const event = JSON.parse(frame.slice("data: ".length));
      if (event.error) throw new ApiError(event.error.code, event.error.message);
      yield event;
    }
  }
}
