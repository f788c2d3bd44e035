// Requests to the daemon's JSON API.

const REQUEST_TIMEOUT_MS = 15_000;

// Moves the token out of the address bar, where it would be visible and bookmarked.
function storeToken() {
  if (location.hash.length <= 1) return false;
  sessionStorage.setItem("token", encodeURIComponent(location.hash.slice(1)));
  history.replaceState(null, "", location.pathname);
  return true;
}
storeToken();
// A new token belongs to a new process, so no state of the page applies to it.
addEventListener("hashchange", () => storeToken() && location.reload());

// The daemon replied with an error status.
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// The daemon did not reply. The browser's own message, such as "Failed to fetch", names no cause.
export class ConnectionError extends Error {
  constructor(cause) {
    const isTimeout = cause.name === "TimeoutError";
    const problem = isTimeout ? `did not reply within ${REQUEST_TIMEOUT_MS / 1000} s` : "is unreachable";
    super(`the daemon at ${location.host} ${problem}; check that it runs and that the network is up`, { cause });
    this.isTimeout = isTimeout;
  }
}

export async function sendCommand(command, fields = {}) {
  let response;
  try {
    response = await fetch(`api/${command}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` },
      body: JSON.stringify(fields),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    if (response.ok) return await response.json();
  } catch (error) {
    throw new ConnectionError(error);
  }
  const fallback = { error: `the daemon answered “${command}” with HTTP ${response.status}; see its log` };
  throw new ApiError(response.status, (await response.json().catch(() => fallback)).error);
}

export const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
