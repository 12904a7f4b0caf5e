# Your own Python in a flow: a generator splits a text into reviews, and a function scores each one once.
flow:
  tasks:
    - generate:
        name: reviews
        count: 1
        payload: |
          ada: Great kettle, I love it
          bo: The lid arrived broken
          ada: Great kettle, I love it

    - python:
        name: split
        run_in: loop
        code: |
          def process(event):
              for line in event.data.splitlines():
                  author, text = line.split(": ", 1)
                  yield {"author": author, "text": text}

    - python:
        name: score
        max_in_flight: 1
        params:
          weights: {great: 2, love: 3, broken: -3}
        code: |
          import re

          def setup(params):
              return params["weights"]

          def process(event, ctx):
              review = event.data
              key = f"seen.{review['author']}.{review['text']}"
              if ctx.cache.get(key) is not None:
                  return None
              ctx.cache.put(key, 1, ttl_seconds=3600)
              words = re.findall(r"\w+", review["text"].lower())
              return {**review, "score": sum(ctx.state.get(word, 0) for word in words)}

    - log:
        name: show
