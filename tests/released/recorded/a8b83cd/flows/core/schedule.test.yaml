tests:
  - name: it says when it was due
    clock: 2026-03-01T08:00:10Z
    expect:
      show: {received: [{due: "2026-03-01T08:00:10Z"}]}
