rules:
  idiomatic:
    # Folders are named for their topic, and every example is `callgate.custom`.
    directory-package-mismatch:
      level: ignore
    # The gateway picks the rule to query; nothing is compiled to a bundle.
    no-defined-entrypoint:
      level: ignore
  imports:
    unresolved-reference:
      ignore:
        files: ["*_test.rego"]
      except-paths:
        # Written by the gateway at run time.
        - data.callgate_documents
        - data.callgate_loaded.*
        - data.system.token_sha256
        # Defined by the operator.
        - data.callgate.custom.*
        # Data files.
        - data.shell.**
        - data.teams.**
  performance:
    with-outside-test-context:
      ignore:
        files: ["*_test.rego", "**/engine/answer.rego"]
  style:
    # Functions here read the one call that is being judged.
    external-reference:
      level: ignore
