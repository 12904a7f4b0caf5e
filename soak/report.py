"""The figures of one broker's run, and whether it passed."""

from collections import Counter
from dataclasses import dataclass


@dataclass
class Report:
    title: str
    seed: int
    seconds: float
    messages: int
    faults: Counter
    outputs: dict  # each output's tally, by its name
    peak_megabytes: float
    problems: list  # failures that no tally shows

    def failures(self):
        found = list(self.problems)
        for name, tally in self.outputs.items():
            if tally.lost:
                found.append(f"The {name} lacks {len(tally.lost):,} messages, starting with {tally.lost[:10]}.")
            if tally.wrong:
                found.append(f"The {name} has {tally.wrong:,} wrong results.")
        return found

    def markdown(self):
        def by_output(figure):
            return " / ".join(figure(tally) for tally in self.outputs.values())

        outputs = " / ".join(self.outputs)
        rows = {
            "Messages": f"{self.messages:,}",
            "Duration": f"{self.seconds:.0f} s",
            **dict(sorted(self.faults.items())),
            f"Lost ({outputs})": by_output(lambda tally: f"{len(tally.lost):,}"),
            f"Duplicated ({outputs})": by_output(lambda tally: f"{tally.duplicated:,}"),
            f"Longest stall ({outputs})": by_output(lambda tally: f"{tally.longest_stall:.1f} s"),
            f"Slowest message ({outputs})": by_output(lambda tally: f"{tally.longest_delay:.1f} s"),
            "Peak memory of a worker": f"{self.peak_megabytes:.0f} MB",
        }
        lines = [f"| {self.title} | Seed {self.seed} |", "|---|---:|"]
        lines += [f"| {name} | {value} |" for name, value in rows.items()]
        return "\n".join([*lines, "", *(f"**Failed.** {failure}\n" for failure in self.failures())])
