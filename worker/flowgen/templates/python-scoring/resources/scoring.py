import json

import pyarrow.compute as pc


def setup(params):
    """Runs once, before the first event. The result becomes ctx.state."""
    return json.loads(params["model"])


def process(event, ctx):
    """Runs once for each batch, and computes a logistic regression on whole columns."""
    model, payments = ctx.state, event.table
    logit = model["intercept"]
    for column, weight in model["weights"].items():
        logit = pc.add(logit, pc.multiply(payments[column], weight))
    risk = pc.divide(1.0, pc.add(1.0, pc.exp(pc.negate(logit))))
    return payments.append_column("risk", pc.round(risk, 3))
