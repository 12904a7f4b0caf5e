tests:
  - name: each review is scored once
    expect:
      show:
        received:
          - {author: ada, text: "Great kettle, I love it", score: 5}
          - {author: bo, text: The lid arrived broken, score: -3}
