tests:
  - name: two others are merged into the saved account
    stubs:
      save: {result: {id: A}}
      same_name: {result: {records: [{Id: B}, {Id: A}, {Id: C}, {Id: D}]}}
      merge: {result: {success: true}}
      search: {result: {searchRecords: []}}
    expect:
      merge: {fields: [{master_record_id: A, record_ids_to_merge: [B, C]}]}

  - name: with no duplicate, nothing is merged
    stubs:
      save: {result: {id: A}}
      same_name: {result: {records: [{Id: A}]}}
    expect:
      merge: {received: []}
