tests:
  - name: an unreadable value is set aside, and the message is acked
    expect:
      show:
        received:
          - {celsius: 21.5}
          - {unreadable: n/a, task: parse, cause: $any}
          - {celsius: 19}
