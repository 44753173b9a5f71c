// The HTTP client. The key is stored in sessionStorage, which ends with the tab, and is sent only in a header.

const STORAGE_KEY = "factorline-key";

export const session = {
  get key() {
    return sessionStorage.getItem(STORAGE_KEY);
  },
  set key(key) {
    if (key) sessionStorage.setItem(STORAGE_KEY, key);
    else sessionStorage.removeItem(STORAGE_KEY);
    dispatchEvent(new Event("sessionchange"));
  },
};

export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get needsKey() {
    return this.status === 401 || this.status === 403;
  }
}

// Paths are relative, so the console also works below a reverse proxy's prefix.
export const buildModelPath = (name) => `v1/models/${encodeURIComponent(name)}`;
export const buildAdminPath = (name) => `admin/models/${encodeURIComponent(name)}`;

export const getJson = (path, query, options) =>
  sendRequest("GET", query ? `${path}?${new URLSearchParams(query)}` : path, options);
export const postJson = (path, body, options) => sendRequest("POST", path, { body, ...options });
export const putJson = (path, body) => sendRequest("PUT", path, { body });
export const deleteResource = (path) => sendRequest("DELETE", path);

/** `body` is a FormData, or a value to send as JSON. Every failure is an ApiError with a displayable message. */
async function sendRequest(method, path, { body, headers, key = session.key } = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const response = await fetch(path, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: {
      ...(key && { Authorization: `Bearer ${key}` }),
      ...(isJson && { "Content-Type": "application/json" }),
      ...headers,
    },
  }).catch(() => {
    const cause = body instanceof FormData ? ", or the file was too large or has changed since you chose it" : "";
    throw new ApiError(0, `The server cannot be reached${cause}. Try again in a moment.`);
  });
  const payload = response.headers.get("Content-Type")?.includes("json") ? await response.json() : null;
  if (!response.ok) throw new ApiError(response.status, payload?.detail ?? `The server answered ${response.status}.`);
  return payload;
}
