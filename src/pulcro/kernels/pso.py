"""K-means with missing values, and particle swarm optimization (PSO) of imputed values."""

from typing import Any

import numba
import numpy as np

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)


@compile_inline
def _compute_squared_distance(row: Any, centroid: Any) -> float:
    """Return the squared distance over the observed values of `row`."""
    total = 0.0
    for column in range(len(row)):
        difference = row[column] - centroid[column]
        total += difference * difference if difference == difference else 0.0
    return total


@compile_inline
def _initialize_centroid(rows: Any, seed_row: Any, centroid: Any, distances: Any) -> None:
    """Set `centroid` to `seed_row`, taking its missing values from the nearest rows.

    Rows with the same missing columns cluster there, and could never correct a poor initial value.
    """
    for column in range(len(seed_row)):
        distances[column] = np.inf
    for row in rows:
        shared_count = 0
        for column in range(len(row)):
            shared_count += not np.isnan(row[column] + seed_row[column])
        distance = _compute_squared_distance(row, seed_row) / shared_count
        for column in range(len(row)):
            if distance < distances[column] and not np.isnan(row[column]):
                centroid[column], distances[column] = row[column], distance
    for column in range(len(seed_row)):
        if not np.isnan(seed_row[column]):
            centroid[column] = seed_row[column]


@compile_kernel(
    *(make_input_type("float64", 2), make_input_type("float64"), numba.int64),
    *(make_output_type("float64", 2), make_output_type("float64", 3), make_output_type("float64")),
)
def fit_kmeans(
    rows: Any, draws: Any, max_iterations: int, centroids: Any, sums: Any, min_squares: Any
) -> None:
    """Run Lloyd's algorithm with k-means++ seeding. `centroids` must hold the column means."""
    cluster_count, width = centroids.shape
    for row in range(len(rows)):
        min_squares[row] = 1e30
    for cluster in range(cluster_count):
        remaining_weight = 0.0
        for row in range(len(rows)):
            remaining_weight += min_squares[row]
        remaining_weight *= draws[cluster]
        seed_index = 0
        while seed_index < len(rows) - 1 and remaining_weight >= min_squares[seed_index]:
            remaining_weight -= min_squares[seed_index]
            seed_index += 1
        _initialize_centroid(rows, rows[seed_index], centroids[cluster], sums[0, 0])
        for row in range(len(rows)):
            min_squares[row] = min(
                min_squares[row], _compute_squared_distance(rows[row], centroids[cluster])
            )
    for _ in range(max_iterations):
        for cluster in range(cluster_count):
            for column in range(width):
                sums[0, cluster, column] = sums[1, cluster, column] = 0.0
        for row in range(len(rows)):
            best_cluster, min_square = 0, np.inf
            for cluster in range(cluster_count):
                square = _compute_squared_distance(rows[row], centroids[cluster])
                if square < min_square:
                    best_cluster, min_square = cluster, square
            for column in range(width):
                if not np.isnan(rows[row, column]):
                    sums[0, best_cluster, column] += rows[row, column]
                    sums[1, best_cluster, column] += 1
        has_moved = False
        for cluster in range(cluster_count):
            for column in range(width):
                if sums[1, cluster, column]:
                    mean = sums[0, cluster, column] / sums[1, cluster, column]
                    has_moved |= mean != centroids[cluster, column]
                    centroids[cluster, column] = mean
        if not has_moved:
            break


@compile_kernel(
    *(
        make_output_type("float64", 2),
        make_input_type("float64", 2),
        make_input_type("float64", 4),
        make_input_type("float64"),
    ),
    *(
        make_output_type("int64"),
        make_output_type("float64"),
        make_output_type("float64", 3),
        make_output_type("float64", 2),
    ),
)
def run_swarm(
    rows: Any,
    centroids: Any,
    draws: Any,
    weights: Any,
    missing_columns: Any,
    observed_squares: Any,
    particle_state: Any,
    scores: Any,
) -> None:
    """Replace each NaN in `rows` by the swarm's best position, in [0, 1].

    `draws` holds uniform numbers by missing column, step, term and particle. All rows share them,
    so results do not depend on batching. `weights` holds the inertia, cognitive and social weights.
    The other arguments are buffers.
    """
    step_count, particle_count = draws.shape[1], draws.shape[3]
    positions, velocities, best_positions = particle_state[0], particle_state[1], particle_state[2]
    best_fitness, fitness, squares = scores[0], scores[1], scores[2]
    inertia, cognitive_weight, social_weight = weights[0], weights[1], weights[2]
    for row in rows:
        missing_count = 0
        for column in range(len(row)):
            if np.isnan(row[column]):
                missing_columns[missing_count] = column
                missing_count += 1
        for cluster in range(len(centroids)):
            observed_squares[cluster] = _compute_squared_distance(row, centroids[cluster])
        # Each centroid is a local optimum, so particles start in widening rings around all.
        ring_count = -(-particle_count // len(centroids))
        for i in range(particle_count):
            best_fitness[i] = np.inf
            centroid = centroids[i % len(centroids)]
            scatter = ((i // len(centroids) + 1) / ring_count) ** 3
            for j in range(missing_count):
                start = centroid[missing_columns[j]]
                start += scatter * (draws[j, 0, 0, i] - start)
                positions[j, i] = best_positions[j, i] = start
                velocities[j, i] = scatter * (draws[j, 0, 1, i] - 0.5)
        best_particle = 0
        for step in range(step_count):
            for j in range(missing_count if step else 0):
                position, velocity, personal_best = positions[j], velocities[j], best_positions[j]
                attractor, r1, r2 = (
                    personal_best[best_particle],
                    draws[j, step, 0],
                    draws[j, step, 1],
                )
                for i in range(particle_count):
                    velocity[i] = (
                        inertia * velocity[i]
                        + cognitive_weight * r1[i] * (personal_best[i] - position[i])
                        + social_weight * r2[i] * (attractor - position[i])
                    )
                    unclipped = position[i] + velocity[i]
                    position[i] = min(max(unclipped, 0.0), 1.0)
                    # Reflect at the bounds, or the swarm could stall at one near the optimum.
                    velocity[i] *= 1.0 if unclipped == position[i] else -0.5
            for i in range(particle_count):
                fitness[i] = np.inf
            for cluster in range(len(centroids)):
                for i in range(particle_count):
                    squares[i] = observed_squares[cluster]
                for j in range(missing_count):
                    position, attractor = positions[j], centroids[cluster, missing_columns[j]]
                    for i in range(particle_count):
                        squares[i] += (position[i] - attractor) ** 2
                for i in range(particle_count):
                    fitness[i] = min(fitness[i], squares[i])
            for i in range(particle_count):
                if fitness[i] < best_fitness[i]:
                    best_fitness[i] = fitness[i]
                    for j in range(missing_count):
                        best_positions[j, i] = positions[j, i]
                    if best_fitness[i] < best_fitness[best_particle]:
                        best_particle = i
        for j in range(missing_count):
            row[missing_columns[j]] = best_positions[j, best_particle]
