// The URL of each page, which `main.js` parses.

export const buildModelLink = (name, tab = "") => `#/models/${encodeURIComponent(name)}${tab && `/${tab}`}`;
export const buildJobLink = (job) => `#/jobs/${encodeURIComponent(job)}`;

/** Reload the current page from the server. */
export const reloadPage = () => dispatchEvent(new Event("hashchange"));
