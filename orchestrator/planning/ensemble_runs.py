"""Which probes form ensembles, and the steps of an ensemble's runs."""

from collections.abc import Hashable, Sequence
from itertools import combinations

from adaptation.methods.ensemble import Ensemble
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import PROBE, Protocol, Stage
from adaptation.models.backbones import Backbone
from adaptation.steps import Features, Network, Weights
from orchestrator.planning.backbone_runs import BackboneRuns
from orchestrator.planning.candidate_runs import CandidateRuns
from orchestrator.planning.inputs import TrainingSets
from orchestrator.planning.run import DecisionChain, StageStep
from orchestrator.planning.run_order import Candidate, MetricsOf, PlannedRun
from orchestrator.planning.steps import TotalLatency

_MOST_BACKBONES = 5
_SIZES = 2, 3


class EnsembleRuns(CandidateRuns):
    """Builds the runs that average the probes of `members`."""

    def __init__(self, members: Sequence[BackboneRuns]) -> None:
        first, labels = members[0], tuple(member.label for member in members)
        super().__init__(first.sweep, labels, first.inputs, first.records, first.made)
        self.members, self._splits = members, first._splits
        backbone = Backbone.ensemble_of([each.inputs.weights.backbone for each in members])
        self.network = Network(Weights(backbone), first.network.precision)
        self.latency = TotalLatency(tuple(member.latency for member in members))

    def chosen(self, protocol: Protocol) -> tuple[Hashable, DecisionChain]:
        values, chains = zip(*(member.chosen(protocol) for member in self.members), strict=True)
        return values, DecisionChain.joined(chains)

    def stages(
        self, stages: tuple[Stage, ...], seed: int, sets: TrainingSets
    ) -> tuple[StageStep, ...]:
        def probes(sets: TrainingSets) -> list[StageStep]:
            return [member.stages(stages, seed, sets)[-1] for member in self.members]

        def joined(sets: TrainingSets) -> ModelStep:
            steps = tuple(probe.step for probe in probes(sets))
            return Ensemble(steps, Features(self.network, sets.validation))

        weights = (probe.params.get("text_weight") for probe in probes(sets))
        params = {"text_weight": max((w for w in weights if w is not None), default=None)}
        return (StageStep(stages[-1], params, self._with_all_folds(joined, sets)),)


def ensembles_of(backbones: Sequence[BackboneRuns], ranked: Sequence[str]) -> list[EnsembleRuns]:
    """Return every ensemble of two or three of these backbones that could be exported.

    An export resizes an image once, so the members must have the same stored pixels. Of many
    backbones, only the first few that are `ranked` by their probes take part.
    """
    if len(backbones) > _MOST_BACKBONES:
        backbones = [each for each in backbones if each.label in ranked[:_MOST_BACKBONES]]

    def suit(members: Sequence[BackboneRuns]) -> bool:
        sources = {(each.entry.name, each.entry.weights) for each in members}
        return len(sources) == len(members) and len({m.inputs.train.key for m in members}) == 1

    subsets = (members for size in _SIZES for members in combinations(backbones, size))
    return [EnsembleRuns(members) for members in subsets if suit(members)]


def probes_first(
    backbones: Sequence[BackboneRuns], ensembles: Sequence[EnsembleRuns], metrics_of: MetricsOf
) -> dict[PlannedRun, bool]:
    """Return the first runs of the probes and ensembles, each with whether it is certain.

    The cheapest backbone is first, and an ensemble follows its last member.
    """
    labels: list[str] = []
    for backbone in sorted(backbones, key=lambda each: each.inputs.effort):
        labels.append(backbone.label)
        own = [each for each in ensembles if backbone.label in each.labels]
        labels += [each.label for each in own if set(labels).issuperset(each.labels)]
    clean = [PlannedRun(Candidate(label, PROBE), 0, full=False) for label in labels]
    wanted = {label for each in ensembles for label in (each.label, *each.labels)}
    full = (each for each in clean if each.candidate.backbone in wanted)
    return dict.fromkeys(clean, True) | {
        each._replace(full=True): metrics_of(each) is not None for each in full
    }
