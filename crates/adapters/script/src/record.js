// Builds the record that filters and selectors are given, and a function that moves it to the next
// event. Every property is a getter, so that a script pays only for what it touches.
(event, view) => {
  const unread = Symbol();
  let value, properties, shared;

  // As a Number, an integer from 2^53 on would be rounded, so it becomes a BigInt.
  const exactNumber = (_key, parsed, { source }) => {
    if (typeof parsed !== "number" || Math.abs(parsed) <= Number.MAX_SAFE_INTEGER) return parsed;
    const integer = /^(-?\d+)(\.0+)?$/.exec(source);
    return integer ? BigInt(integer[1]) : parsed;
  };
  // In place of JSON that may hold such an integer, record.rs gives a function that returns its text.
  const exact = (json) => (typeof json === "function" ? JSON.parse(json(), exactNumber) : json);
  // Without this, JSON.stringify(record.value) would throw on a BigInt.
  BigInt.prototype.toJSON = function () { return JSON.rawJSON(this.toString()); };
  // An error from the shared parse would lead a script to that context's built-ins, so it gets one of its own instead.
  const parsed = (name, json) => {
    try {
      if (shared) return view(shared[name]);
    } catch {}
    return exact(json());
  };

  const record = Object.freeze({
    get id() { return event.id(); },
    get timestamp() { return new Date(event.millis()); },
    position: Object.freeze({
      get stream() { return event.stream(); },
      get streamRevision() { return event.revision(); },
      get logPosition() { return event.position(); },
    }),
    schema: Object.freeze({
      get name() { return event.type(); },
      get format() { return event.format(); },
    }),
    get sequence() { return event.position(); },
    redacted: false,
    get value() {
      if (value === unread) value = parsed("value", event.data);
      return value;
    },
    get properties() {
      if (properties === unread) properties = parsed("properties", event.metadata);
      return properties;
    },
  });
  Object.defineProperty(globalThis, "skip", { value: Object.freeze({}) });
  return (sharedRecord) => {
    shared = sharedRecord;
    value = properties = unread;
    return record;
  };
}
