from flowgen.observability.metrics import FlowMetrics


def watched(flow):
    return flow.worker.watched[flow.identity]


def after(flow, seconds):
    """The verdict once this long has passed with nothing new, as `(reason, task)`. Only health's clock moves."""
    for _ in range(seconds):
        watched(flow).look(1.0)
    verdict = watched(flow).health.verdict
    return verdict and verdict[:2]


def metric(flow, name, **labels):
    samples = (sample for family in FlowMetrics(flow.worker.watched.values).collect() for sample in family.samples)
    values = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def refuse(error, when=lambda event: True):
    def behave(event):
        if when(event):
            raise error

    return behave
