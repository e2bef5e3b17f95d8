// KurrentDB's API for projections. It defines the globals by which a script declares itself, and returns the functions
// that projection.rs calls. States go in and out as JSON for each event, so where a job ends makes no difference.
(writeLog, eventsMax, bytesMax) => {
  "use strict";
  const { parse, stringify } = JSON;
  const declared = {
    sources: [], partitioning: "None", types: null, handlesDeletions: false, includesLinks: false,
    sharesState: false, writesResults: false, transforms: false, resultStream: null, partitionResultStream: null,
  };
  const handlers = new Map();
  const special = {};
  const transforms = [];
  let partitionOf, outputs, outputBytes;

  BigInt.prototype.toJSON = function () { return this.toString(); };
  const json = (value) => stringify(value) ?? "null";
  const text = (value, what) => {
    if (typeof value !== "string" || value.trim() === "") throw new TypeError(`${what} must be a string that is not blank`);
    return value.toWellFormed();
  };
  const callable = (value, what) => {
    if (typeof value !== "function") throw new TypeError(`${what} must be a function`);
    return value;
  };

  const handle = (name, handler) => {
    callable(handler, `the handler for ${name}`);
    if (["$init", "$initShared", "$any", "$created", "$deleted"].includes(name)) special[name] = handler;
    else handlers.set(name, handler);
  };
  const transform = (step) => {
    transforms.push(step);
    declared.transforms = declared.writesResults = true;
    return chain(...AFTER_HANDLERS);
  };
  const AFTER_HANDLERS = ["transformBy", "filterBy", "outputState", "outputTo"];
  const methods = {
    when(all) {
      for (const [name, handler] of Object.entries(all ?? {})) handle(name, handler);
      return chain(...AFTER_HANDLERS, "$defines_state_transform");
    },
    foreachStream() {
      declared.partitioning = "ByStream";
      return chain("when");
    },
    partitionBy(key) {
      partitionOf = callable(key, "the argument of partitionBy");
      declared.partitioning = "ByKey";
      return chain("when");
    },
    transformBy: (step) => transform(callable(step, "the argument of transformBy")),
    filterBy(test) {
      callable(test, "the argument of filterBy");
      return transform((state) => (test(state) === true ? state : null));
    },
    outputState() {
      declared.writesResults = true;
      return chain("transformBy", "filterBy", "outputTo");
    },
    outputTo(stream, pattern) {
      declared.resultStream = text(stream, "the result stream");
      if (pattern !== undefined) declared.partitionResultStream = text(pattern, "the pattern of result streams");
    },
    $defines_state_transform() {
      declared.writesResults = true;
    },
  };
  const chain = (...names) => Object.fromEntries(names.map((name) => [name, methods[name]]));
  const from = (names, ...more) => {
    declared.sources.push(...names);
    return chain("when", "partitionBy", "outputState", ...more);
  };
  const streams = (names) => names.flat().map((name) => text(name, "a stream's name"));
  const fromCategory = (...names) => from(streams(names).map((name) => `$ce-${name}`), "foreachStream");
  const OPTIONS = {
    resultstreamname: (name) => { declared.resultStream = text(name, "resultStreamName"); },
    $includelinks: (flag) => { declared.includesLinks = Boolean(flag); },
    bistate: (flag) => { declared.sharesState = Boolean(flag); },
    // Several streams always come in the order of the log, which is all that these two ask for.
    reorderevents() {},
    processinglag() {},
  };
  const declaring = {
    fromAll: () => from(["$all"], "foreachStream"),
    fromCategory,
    fromCategories: fromCategory,
    fromStream: (name) => from(streams([name])),
    fromStreams: (...names) => from(streams(names)),
    on_event: (type, handler) => handle(text(type, "an event type"), handler),
    on_any: (handler) => handle("$any", handler),
    options(all) {
      for (const [key, value] of Object.entries(all ?? {})) {
        if (!Object.hasOwn(OPTIONS, key.toLowerCase())) throw new Error(`Unrecognized option: ${key}`);
        OPTIONS[key.toLowerCase()](value);
      }
    },
  };

  const isObject = (value) => typeof value === "object" && value !== null;
  const put = (stream, type, data, metadata) => {
    if (outputs === undefined) throw new Error("only a handler can emit");
    if (metadata !== undefined && metadata !== null && (!isObject(metadata) || Array.isArray(metadata))) {
      throw new TypeError("an event's metadata must be an object");
    }
    const output = [text(stream, "a stream's name"), type, data, isObject(metadata) ? json(metadata) : null];
    outputBytes += stream.length + type.length + data.length + (output[3]?.length ?? 0);
    if (outputs.length >= eventsMax || outputBytes > bytesMax) {
      throw new RangeError(`one event may cause ${eventsMax} events and ${bytesMax} bytes at most`);
    }
    outputs.push(output);
  };
  const emitting = {
    emit(stream, type, body, metadata) {
      if (!isObject(body)) throw new TypeError("an event's body must be an object");
      put(stream, text(type, "an event type"), json(body), metadata);
    },
    linkTo(stream, event, metadata) {
      if (!Number.isInteger(event?.sequenceNumber)) throw new TypeError("linkTo needs an event with a sequenceNumber");
      put(stream, "$>", `${event.sequenceNumber}@${text(event.streamId, "the event's streamId")}`, metadata);
    },
    linkStreamTo: (stream, name, metadata) => put(stream, "$@", text(name, "a stream's name"), metadata),
    copyTo() {
      throw new Error("copyTo is not supported, and writes nothing in KurrentDB either: use emit");
    },
  };
  const log = (...values) => writeLog(values.map((value) => (isObject(value) ? json(value) : String(value))).join(" ").slice(0, 1000).toWellFormed());
  Object.assign(globalThis, declaring, { log });

  // Any other error is a limit, and must not pass for bad input.
  const parseOr = (source, fallback) => {
    try {
      return parse(source);
    } catch (error) {
      if (error instanceof SyntaxError) return fallback;
      throw error;
    }
  };
  const category = () => (declared.sources.length === 1 && declared.sources[0].startsWith("$ce-") ? declared.sources[0].slice(4) : null);
  let sourceCategory;
  const initial = (handler) => handler?.() ?? {};

  return {
    declare() {
      for (const [name, own] of Object.entries(declaring)) if (globalThis[name] === own) delete globalThis[name];
      for (const [name, own] of Object.entries(emitting)) if (!(name in globalThis)) globalThis[name] = own;
      if (handlers.size > 0 && !special.$any) declared.types = [...handlers.keys()].map((type) => type.toWellFormed());
      declared.handlesDeletions = Boolean(special.$deleted);
      declared.sharesState ||= Boolean(special.$initShared);
      sourceCategory = category();
      return stringify(declared);
    },

    // Returns null for an event that claims to be JSON and is not.
    event(streamId, sequenceNumber, eventType, eventId, created, isJson, [bodyRaw, metadataRaw, linkMetadataRaw, partition]) {
      const data = isJson && bodyRaw !== "" ? parseOr(bodyRaw, parseOr) : undefined;
      if (data === parseOr) return null;
      return {
        streamId, sequenceNumber, eventType, eventId, created, isJson, data, body: data, bodyRaw,
        metadata: metadataRaw === "" ? null : parseOr(metadataRaw, null), metadataRaw: metadataRaw || null,
        linkMetadata: linkMetadataRaw === "" ? null : parseOr(linkMetadataRaw, null), linkMetadataRaw: linkMetadataRaw || null,
        partition, category: sourceCategory,
      };
    },

    partition(event) {
      const key = partitionOf(event);
      if (typeof key !== "string" && typeof key !== "number") return null;
      if (String(key).includes("\0")) throw new TypeError("a partition's name cannot contain a NUL character");
      return String(key).toWellFormed();
    },

    // `event` is null for a deletion. Returns the state, the shared state and the outputs.
    handle(event, partition, stateJson, sharedJson) {
      outputs = [];
      outputBytes = 0;
      const isNew = stateJson === undefined;
      let state = (isNew ? null : parse(stateJson)) ?? initial(special.$init);
      if (declared.sharesState) {
        state = [state, (sharedJson === undefined ? null : parse(sharedJson)) ?? initial(special.$initShared)];
      }
      if (event === null) {
        special.$deleted(state, null, partition, false);
      } else {
        if (isNew) special.$created?.(state, event);
        const handler = handlers.get(event.eventType) ?? special.$any;
        const returned = handler ? handler(state, event) : event.isJson ? event.data : event.bodyRaw;
        if (returned !== undefined && (handler || !declared.sharesState)) state = returned;
      }
      const emitted = outputs;
      outputs = undefined;
      if (state instanceof Promise) throw new TypeError("a handler cannot be async");
      if (!declared.sharesState) return [json(state), undefined, emitted];
      if (!Array.isArray(state)) throw new TypeError("with shared state, a handler must return [state, shared]");
      return [json(state[0]), json(state[1]), emitted];
    },

    result(stateJson) {
      let result = parse(stateJson);
      for (const step of transforms) if (result !== null && result !== undefined) result = step(result);
      return result === null || result === undefined ? undefined : json(result);
    },
  };
}
