tests:
  - name: both reads use the same threshold
    stubs:
      totals: {result: [{customer: ada, total: 120}]}
      rows: {result: [{id: 1, total: 120}]}
    expect:
      totals: {fields: [{parameters: {least: 100}}]}
      rows: {fields: [{row_restriction: total >= 100}]}
      show: {count: 2}
