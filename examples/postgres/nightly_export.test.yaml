env: {EXPORT_URL: ./exports, CHAT_URL: "https://chat.example/hook"}
tests:
  - name: one message follows all files
    clock: 2026-03-02T02:00:00Z
    cache: {exported_before: 20260301T015955Z}
    stubs:
      horizon: {result: [{stamp: 20260302T015955Z}]}
      changed: {results: [[{id: 1, rows_in_export: 3}, {id: 2, rows_in_export: 3}], [{id: 3, rows_in_export: 3}]]}
      save: {result: {}}
    expect:
      changed: {fields: [{parameters: [20260301T015955Z, 20260302T015955Z]}]}
      chat: {received: [{text: Exported 3 invoices to 2026-03-02}]}
    expect_cache: {exported_before: 20260302T015955Z}

  - name: if a file fails, there is no message and the watermark stays
    events: [{error: disk full}]
    stubs:
      horizon: {result: [{stamp: 20260302T015955Z}]}
      changed: {results: [[{id: 1, rows_in_export: 2}], [{id: 2, rows_in_export: 2}]]}
      save: [{result: {}}, {error: disk full}]
    expect:
      chat: {count: 0}
    expect_cache: {exported_before: null}

  - name: a night with no changes has no file and no message
    stubs:
      horizon: {result: [{stamp: 20260302T015955Z}]}
      changed: {result: []}
      save: {result: {}}
    expect:
      save: {count: 0}
      chat: {count: 0}
