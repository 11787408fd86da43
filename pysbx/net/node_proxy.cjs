// Preloaded through NODE_OPTIONS. Makes fetch and the default http and https agents use the proxy
// variables on a Node that is too old for NODE_USE_ENV_PROXY. A convenience, never a wall.
"use strict";

function install() {
  const http = require("http");
  const https = require("https");
  const net = require("net");
  const tls = require("tls");

  const variable = (name) => process.env[name] || process.env[name.toUpperCase()] || "";

  function isExempt(host, port) {
    return variable("no_proxy").toLowerCase().split(/[\s,]+/).some((entry) => {
      const domain = entry.replace(/^\*?\./, "");
      const covers = (name) => name === domain || name.endsWith(`.${domain}`);
      return entry === "*" || (domain !== "" && (covers(host) || covers(`${host}:${port}`)));
    });
  }

  function proxyFor(isSecure, host, port) {
    const value = variable(isSecure ? "https_proxy" : "http_proxy") || variable("all_proxy");
    if (!value || isExempt(host.toLowerCase(), port)) return null;
    const proxy = new URL(value.includes("://") ? value : `http://${value}`);
    // A library that reads the variables itself connects to the proxy through these agents.
    const isTheProxy = proxy.hostname === host && Number(proxy.port) === Number(port);
    return proxy.protocol === "http:" && !isTheProxy ? proxy : null;
  }

  function tunnel(proxy, host, port, done) {
    const authority = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
    const headers = { host: authority };
    if (proxy.username) {
      const credentials = decodeURIComponent(`${proxy.username}:${proxy.password}`);
      headers["proxy-authorization"] = `Basic ${Buffer.from(credentials).toString("base64")}`;
    }
    const target = { host: proxy.hostname, port: proxy.port, path: authority };
    http
      .request({ ...target, method: "CONNECT", headers, agent: false })
      .on("error", done)
      .on("connect", (response, socket, earlyBytes) => {
        if (response.statusCode !== 200) {
          socket.destroy();
          return done(new Error(`proxy: ${response.statusCode} ${response.statusMessage}`));
        }
        if (earlyBytes.length) socket.unshift(earlyBytes);
        done(null, socket);
      })
      .end();
  }

  function patchAgent(agent, isSecure) {
    const connect = agent.createConnection;
    agent.createConnection = function (options, done) {
      const proxy = !options.socketPath && proxyFor(isSecure, options.host, options.port);
      if (!proxy) return connect.call(this, options, done);
      tunnel(proxy, options.host, options.port, (error, socket) => {
        if (error) return done(error);
        done(null, isSecure ? connect.call(this, { ...options, socket }) : socket);
      });
    };
  }

  function connectForFetch({ protocol, hostname, port: explicitPort, servername }, done) {
    const isSecure = protocol === "https:";
    const host = hostname.replace(/^\[|\]$/g, "");
    const port = Number(explicitPort) || (isSecure ? 443 : 80);
    const awaitEvent = (socket, event, next) => {
      socket.once("error", done).once(event, () => next(socket.off("error", done)));
    };
    const finish = (socket) => done(null, socket);
    const secure = (socket) => {
      if (!isSecure) return finish(socket);
      const name = servername || (net.isIP(host) ? undefined : host);
      const options = { socket, host, servername: name, ALPNProtocols: ["http/1.1"] };
      awaitEvent(tls.connect(options), "secureConnect", finish);
    };
    const proxy = proxyFor(isSecure, host, port);
    if (!proxy) return awaitEvent(net.connect({ host, port, noDelay: true }), "connect", secure);
    tunnel(proxy, host, port, (error, socket) => (error ? done(error) : secure(socket)));
  }

  // Node does not export fetch's Agent class, so it is taken from the default instance, on first
  // use because loading it is slow. A dispatcher of another class is the program's own choice.
  function patchFetch(plainFetch) {
    const slot = Symbol.for("undici.globalDispatcher.1");
    let isPatched = false;
    globalThis.fetch = function fetch(resource, options = undefined) {
      if (!isPatched) {
        isPatched = true;
        void globalThis.Headers;
        const Dispatcher = globalThis[slot] && globalThis[slot].constructor;
        if (Dispatcher && Dispatcher.name === "Agent") {
          globalThis[slot] = new Dispatcher({ connect: connectForFetch });
        }
      }
      return plainFetch(resource, options);
    };
  }

  patchAgent(http.globalAgent, false);
  patchAgent(https.globalAgent, true);
  if (globalThis.fetch) patchFetch(globalThis.fetch);
}

// Node 22 warns at every start that NODE_USE_ENV_PROXY, which the user never set, is experimental.
// Its option to drop one warning would stop an older Node from starting.
function dropExperimentalWarning() {
  for (const print of process.listeners("warning")) {
    process.off("warning", print).on("warning", (warning) => {
      if (!warning || warning.code !== "UNDICI-EHPA") print.call(process, warning);
    });
  }
}

if (process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) dropExperimentalWarning();
else install();
