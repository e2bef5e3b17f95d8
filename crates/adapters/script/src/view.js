// Gives a function that shows parsed JSON, which other indexes share, as if it were this index's own copy. Reading a
// property copies nothing. Anything else first copies that one object, so no change reaches another index.
(() => {
  const { create, defineProperty, hasOwn, keys, setPrototypeOf } = Object;
  const { isArray } = Array;
  const reflect = Reflect;
  const OwnProxy = Proxy;

  const isObject = (item) => typeof item === "object" && item !== null;
  const view = (item) => (isObject(item) ? new OwnProxy(isArray(item) ? [] : {}, new Handler(item)) : item);

  class Handler {
    constructor(parsed) {
      this.parsed = parsed;
      // The views of nested objects, so that each has one identity.
      this.children = undefined;
    }

    get(copy, key, receiver) {
      if (!hasOwn(this.parsed, key)) return reflect.get(copy, key, receiver);
      const item = this.parsed[key];
      if (!isObject(item)) return item;
      this.children ??= create(null);
      this.children[key] ??= view(item);
      return this.children[key];
    }

    has(copy, key) {
      return hasOwn(this.parsed, key) || key in copy;
    }

    fill(copy) {
      for (const key of keys(this.parsed)) {
        defineProperty(copy, key, { value: this.get(copy, key), writable: true, enumerable: true, configurable: true });
      }
      // Without its traps, the proxy passes everything on to the copy.
      setPrototypeOf(this, null);
    }
  }

  const traps = ["set", "defineProperty", "deleteProperty", "ownKeys", "getOwnPropertyDescriptor", "preventExtensions"];
  for (const trap of traps) {
    Handler.prototype[trap] = function (copy, ...rest) {
      this.fill(copy);
      return reflect[trap](copy, ...rest);
    };
  }
  // A trap that a script had added to Object.prototype would be handed the handler, and with it the shared data.
  Object.freeze(setPrototypeOf(Handler.prototype, null));
  return view;
})();
