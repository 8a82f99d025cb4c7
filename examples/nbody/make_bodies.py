"""Writes bodies.npy and velocities.npy: a two-armed disc that circles a heavy centre."""

from pathlib import Path

import numpy as np

COUNT, CENTRE_MASS, DISC_MASS = 1024, 1.0, 0.1

random = np.random.default_rng(7)
radius = np.sort(random.uniform(0.25, 1.3, COUNT))
angle = np.pi * random.integers(0, 2, COUNT) - 1.5 * radius + random.normal(0, 0.3, COUNT)
speed = np.sqrt((CENTRE_MASS + np.linspace(0, DISC_MASS, COUNT)) / radius)

x, y, z = radius * np.cos(angle), radius * np.sin(angle), random.normal(0, 0.02, COUNT)
bodies = np.stack([x, y, z, np.full(COUNT, DISC_MASS / COUNT)], axis=1)
velocities = np.stack([-speed * np.sin(angle), speed * np.cos(angle), np.zeros(COUNT)], axis=1)
bodies[0], velocities[0] = (0, 0, 0, CENTRE_MASS), 0

folder = Path(__file__).parent
np.save(folder / "bodies.npy", bodies)
np.save(folder / "velocities.npy", velocities)
