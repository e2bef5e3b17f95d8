// Builds the record that filters and selectors are given, and a function that moves it to the next
// event. Every property is a getter, so that a script pays only for what it touches.
(event) => {
  const unread = Symbol();
  let value, properties;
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
    get value() { return value === unread ? (value = event.data()) : value; },
    get properties() { return properties === unread ? (properties = event.metadata()) : properties; },
  });
  Object.defineProperty(globalThis, "skip", { value: Object.freeze({}) });
  return () => {
    value = properties = unread;
    return record;
  };
}
