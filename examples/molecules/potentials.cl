// Pair potentials for md.cl. From the distance `r` and the struct `model`, each block sets
// `energy` and `slope`, the energy's derivative by r. All have their minimum, -depth, at `width`.

//>>>macro LENNARD_JONES
float s2 = model.width * model.width / (r * r), s6 = s2 * s2 * s2;
energy = model.depth * s6 * (s6 - 2.0f);
slope = -12.0f * model.depth * s6 * (s6 - 1.0f) / r;

//>>>macro MORSE
float e = exp(-model.stiffness * (r - model.width));
energy = model.depth * e * (e - 2.0f);
slope = -2.0f * model.depth * model.stiffness * e * (e - 1.0f);
