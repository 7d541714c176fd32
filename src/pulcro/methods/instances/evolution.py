"""Evolutionary instance selection, with one bit per row."""

from abc import abstractmethod
from math import ceil
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from pulcro.algorithms.instance_selection.step import SelectionStage
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Mask
from pulcro.errors import PulcroError
from pulcro.methods.instances.base import InstanceSelector
from pulcro.methods.instances.fitness import MAX_ROWS, FitnessFunction

DEFAULT_EVALUATIONS = 10_000
DEFAULT_MAX_STRATUM_ROWS = 2_000  # DEFAULT_EVALUATIONS cannot optimize many more bits

PopulationSize = Annotated[int, Field(ge=2, le=1000, description="Population size")]


class EvolutionarySelector(InstanceSelector):
    faster_method = "instances.drop3"

    evaluations: Annotated[int, Field(ge=1, description="Fitness evaluations")] = (
        DEFAULT_EVALUATIONS
    )

    @abstractmethod
    def search_selection(self, fitness: FitnessFunction, rng: np.random.Generator) -> Mask: ...

    def make_search_variant(self) -> Self:
        return self.model_copy(update={"evaluations": min(self.evaluations, 2000)})

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        # `cost` is calibrated on default-size strata, where Python overhead is a large part.
        default_seconds = self.cost.estimate_seconds(row_count, column_count) * max(
            row_count / DEFAULT_MAX_STRATUM_ROWS, 1
        )
        ranking_seconds = Cost(0.3, row_exponent=2).estimate_seconds(row_count, column_count + 30)
        return ranking_seconds + default_seconds * self.evaluations / DEFAULT_EVALUATIONS

    def count_strata(self, row_count: int, column_count: int) -> int:
        if not self.strata:
            return max(ceil(row_count / DEFAULT_MAX_STRATUM_ROWS), 1)
        if row_count > self.strata * MAX_ROWS:
            raise PulcroError(
                f"{self.key} compares every pair of rows, and is limited to {MAX_ROWS:,} rows per "
                f'stratum. Set "strata" to {ceil(row_count / MAX_ROWS):,} or more, or omit it.'
            )
        return super().count_strata(row_count, column_count)

    def list_stages(self) -> list[SelectionStage]:
        reason = "It is not in the best small set of rows that the search found."
        return [
            (lambda rows: self.search_selection(FitnessFunction(rows), self.make_rng()), reason)
        ]


@register_method("instances.rmhc", approach="Evolutionary")
class RandomMutationHillClimbing(EvolutionarySelector):
    """Select a fixed fraction of rows by random mutation hill climbing (Skalak 1994).

    It swaps a row whenever that improves 1-NN accuracy. Use it if you have a row budget. Avoid it
    if a minority class matters: it optimizes plain accuracy.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesRmhc(share=0.05, evaluations=500).fit_resample(X, y)[0])
    10
    """

    cost = Cost(70_000, column_exponent=0)

    share: Annotated[float, Field(gt=0, le=1, description="Fraction of rows to keep")] = 0.1

    def search_selection(self, fitness: FitnessFunction, rng: np.random.Generator) -> Mask:
        row_count = len(fitness.rows)
        order, keep_mask = rng.permutation(row_count), np.zeros(row_count, np.bool_)
        keep_mask[fitness.rows.find_first_per_class(order)] = True
        keep_mask[
            order[~keep_mask[order]][: max(round(self.share * row_count) - keep_mask.sum(), 0)]
        ] = True
        selected, unselected = np.flatnonzero(keep_mask), np.flatnonzero(~keep_mask)
        best_fitness = fitness(keep_mask).fitness
        while len(unselected) and fitness.evaluation_count <= self.evaluations:
            i, j = divmod(rng.integers(len(selected) * len(unselected)), len(unselected))
            keep_mask[selected[i]], keep_mask[unselected[j]] = False, True
            if (new_fitness := fitness(keep_mask).fitness) > best_fitness:
                best_fitness, selected[i], unselected[j] = new_fitness, unselected[j], selected[i]
            else:
                keep_mask[selected[i]], keep_mask[unselected[j]] = True, False
        return keep_mask


@register_method("instances.chc", approach="Evolutionary")
class Chc(EvolutionarySelector):
    """Select a few rows for 1-NN with the CHC genetic algorithm (Cano, Herrera & Lozano 2003).

    Only dissimilar individuals are crossed, and a converged population restarts from its best
    individual (Eshelman 1991). It keeps a few percent of the rows, so avoid it for any model but
    1-NN.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesChc(evaluations=2000).fit_resample(X, y)[0])
    2
    """

    cost = Cost(150_000, column_exponent=0)

    population: PopulationSize = 50

    def search_selection(self, fitness: FitnessFunction, rng: np.random.Generator) -> Mask:
        def evaluate_population(selections: Mask) -> FloatArray:
            return np.array([fitness(keep_mask).fitness for keep_mask in selections])

        row_count = len(fitness.rows)
        parents = rng.random((self.population, row_count)) < 0.5
        scores, threshold = evaluate_population(parents), row_count // 4
        while fitness.evaluation_count < self.evaluations:
            children = self._make_offspring(parents, threshold, rng)
            scores = np.concatenate([scores, evaluate_population(children)])
            survivors = np.argsort(-scores, kind="stable")[: self.population]
            parents, scores = np.concatenate([parents, children])[survivors], scores[survivors]
            if survivors.max() < self.population:
                # Skip the generations in which `threshold` is too high for any pair to mate.
                threshold = min(threshold - 1, int(max(np.count_nonzero(p) for p in parents)))
            if threshold < 0:
                mutation_draws, bits = rng.random((2, self.population - 1, row_count))
                parents[1:] = np.where(mutation_draws < 0.35, bits < 0.05, parents[0])
                scores[1:] = evaluate_population(parents[1:])
                threshold = int(0.35 * 0.65 * row_count)
        return np.asarray(parents[scores.argmax()])

    def _make_offspring(self, parents: Mask, threshold: int, rng: np.random.Generator) -> Mask:
        """Cross each random pair above `threshold` into two children, biased toward fewer rows."""
        pairs = rng.permutation(len(parents))[: len(parents) // 2 * 2].reshape(2, -1)
        differences = parents[pairs[0]] != parents[pairs[1]]
        can_mate = np.array([np.count_nonzero(bits) / 2 > threshold for bits in differences])
        children = parents[pairs[:, can_mate]].reshape(2, -1)
        positions = np.flatnonzero(differences[can_mate])
        positions = positions[rng.random(len(positions)) < 0.5]
        children[:, positions] = ~children[:, positions] & (rng.random(len(positions)) < 0.25)
        return children.reshape(-1, parents.shape[1])


@register_method("instances.ssma", approach="Evolutionary")
class SteadyStateMemetic(EvolutionarySelector):
    """Select a few rows for 1-NN with a memetic algorithm (SSMA, García, Cano & Herrera 2008).

    Local search prunes each promising child. It becomes stricter when accuracy stalls, and more
    lenient when the size does. It keeps a few percent of the rows, so avoid it for any model but
    1-NN.

    >>> from pulcro import examples, steps
    >>> X, y = examples.plants(wrong=4)  # 200 rows
    >>> len(steps.InstancesSsma(evaluations=500).fit_resample(X, y)[0])
    4
    """

    cost = Cost(130_000, column_exponent=0)

    population: PopulationSize = 30

    def search_selection(self, fitness: FitnessFunction, rng: np.random.Generator) -> Mask:
        selections = rng.random((self.population, len(fitness.rows))) < 0.5
        individuals = sorted(
            ((fitness(keep_mask), keep_mask) for keep_mask in selections),
            key=lambda individual: individual[0],
        )
        threshold = accuracy_stalls = size_stalls = 0
        while fitness.evaluation_count < self.evaluations:
            previous_score = individuals[-1][0]
            # `individuals` is sorted by ascending fitness, so the higher index wins a tournament.
            first, second = rng.integers(self.population, size=(2, 2)).max(axis=1)
            for child in self._make_offspring(individuals[first][1], individuals[second][1], rng):
                score = fitness(child)
                if score.fitness > individuals[0][0].fitness or rng.random() < 1 / 16:
                    fitness.prune_selection(child, threshold, rng)
                    score = fitness(child)
                individuals.insert(0, (score, child))
            individuals = sorted(individuals, key=lambda individual: individual[0].fitness)[2:]
            best_score = individuals[-1][0]
            accuracy_stalls = (
                0
                if best_score.correct_count > previous_score.correct_count
                else accuracy_stalls + 1
            )
            size_stalls = 0 if best_score.size < previous_score.size else size_stalls + 1
            threshold += (accuracy_stalls == 10) - (size_stalls == 10)
            accuracy_stalls, size_stalls = accuracy_stalls % 10, size_stalls % 10
        return np.asarray(individuals[-1][1])

    def _make_offspring(self, first: Mask, second: Mask, rng: np.random.Generator) -> Mask:
        children, positions = np.stack([first, second]), np.flatnonzero(first != second)
        children[:, positions[rng.random(len(positions)) < 0.5]] ^= True
        mutation_indices = rng.integers(children.size, size=rng.binomial(children.size, 0.001))
        children.ravel()[mutation_indices] ^= True
        return children
