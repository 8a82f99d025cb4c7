#version 330 core
// One damped Jacobi sweep toward the pressure that cancels the divergence.
#include "grid.glsl"
uniform sampler2D pressure, divergence;
out float relaxed;

void main() {
    float around = near(pressure, 1, 0).x + near(pressure, -1, 0).x
                 + near(pressure, 0, 1).x + near(pressure, 0, -1).x;
    relaxed = mix(near(pressure, 0, 0).x, 0.25 * (around - near(divergence, 0, 0).x), 0.9);
}
