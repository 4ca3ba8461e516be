// Serves Medplum's transaction engine, search and validator on loopback. It prints its port, and ends with its input.
// POST /control changes `settings`, DELETE /control resets everything, and GET /control returns what has happened.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import * as core from "@medplum/core";
import { readJson } from "@medplum/definitions";
import { FhirRouter, MemoryRepository } from "@medplum/fhir-router";

core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
core.indexSearchParameterBundle(readJson("fhir/r4/search-parameters.json"));

const DEFAULTS = {
  transactions: true, // otherwise a transaction runs as a batch, and may be stored in part
  clientIds: true,
  refusedText: null, // a resource whose JSON contains this is refused
  credentials: null, // the Authorization header that gets a token; if set, every request needs a token
  tokenSeconds: 300,
  expiresIn: 300, // the lifetime that the server announces
};
let settings, tokens, requests;

class Repository extends MemoryRepository {
  async createResource(resource, ...options) {
    core.validateResource(resource);
    if (settings.refusedText && JSON.stringify(resource).includes(settings.refusedText)) {
      throw new core.OperationOutcomeError(core.badRequest("Refused for the test"));
    }
    return super.createResource(resource, ...options);
  }

  async updateResource(resource, options) {
    if (!settings.clientIds) await this.readResource(resource.resourceType, resource.id);
    return super.updateResource(resource, options);
  }

  // Medplum's matcher is slow, so it gets only the resources whose first identifier occurs in the search.
  async search(search) {
    const values = search.filters.map((filter) => filter.value).join();
    const all = [...(this.resources.get(search.resourceType) ?? [])];
    const candidates = new MemoryRepository();
    candidates.resources.set(search.resourceType, new Map(all.filter(([, each]) => values.includes(each.identifier[0].value))));
    return candidates.search(search);
  }

  async withTransaction(callback) {
    const before = new Map([...this.resources].map(([kind, byId]) => [kind, new Map(byId)]));
    try {
      return await callback(this);
    } catch (error) {
      this.resources = before;
      throw error;
    }
  }
}

const repository = new Repository();
const router = new FhirRouter();

function reset() {
  [settings, tokens, requests] = [{ ...DEFAULTS }, new Map(), []];
  repository.clear();
}

function control(method, body) {
  if (method === "DELETE") reset();
  if (method === "POST") Object.assign(settings, JSON.parse(body));
  const resources = [...repository.resources.values()].flatMap((byId) => [...byId.values()]);
  return [200, { resources, requests }];
}

function issueToken(authorisation, body) {
  const grant = new URLSearchParams(body).get("grant_type");
  if (authorisation !== settings.credentials || grant !== "client_credentials") return [401, { error: "invalid_client" }];
  const token = randomUUID();
  tokens.set(`Bearer ${token}`, Date.now() + 1000 * settings.tokenSeconds);
  return [200, { access_token: token, token_type: "Bearer", expires_in: settings.expiresIn }];
}

async function answerFhir({ method, url, headers }, body) {
  if (settings.credentials && !(tokens.get(headers.authorization) > Date.now())) return [401, core.unauthorized];
  const config = { transactions: settings.transactions };
  const request = { method, url: url.replace(/^\/fhir\/?/, ""), body: body && JSON.parse(body), headers, config };
  const [outcome, resource] = await router.handleRequest({ ...request, pathname: "", params: {}, query: {} }, repository);
  return [core.getStatus(outcome), resource ?? outcome];
}

async function answer(request, body) {
  if (request.url === "/control") return control(request.method, body);
  const result = request.url === "/token" ? issueToken(request.headers.authorization, body) : await answerFhir(request, body);
  requests.push({ method: request.method, url: request.url, body: request.url === "/token" ? body : null });
  return result;
}

reset();
const server = createServer(async (request, response) => {
  const [status, body] = await answer(request, await text(request));
  response.writeHead(status, { "Content-Type": "application/fhir+json" }).end(JSON.stringify(body));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.resume().on("end", () => process.exit());
