# The other protocols here are not Leat's to shape.
version: v2
modules:
  - path: .
    includes:
      - leat
lint:
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
