// Runs the npm package oidc-provider with its own sign-in and consent pages, which take any
// password. Each start makes a new signing key. Arguments: the port, and a JSON file of clients.
const { generateKeyPairSync, randomUUID } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { pathToFileURL } = require("node:url");

const [port, clients] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

import(pathToFileURL(require.resolve("oidc-provider"))).then(({ Provider }) => {
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    clients: JSON.parse(readFileSync(clients)),
    jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }] },
    cookies: { keys: [randomUUID()] },
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"] },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ ...JSON.parse(readFileSync("accounts.json"))[sub], sub }),
    }),
  });
  provider.use((context, next) => {
    console.log(`asked ${context.path}`);
    return next();
  });
  provider.listen(Number(port), "127.0.0.1", () => console.log("listening"));
});
