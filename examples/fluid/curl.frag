#version 330 core
#include "grid.glsl"
uniform sampler2D velocity;
out float curl;

void main() {
    curl = 0.5 * (near(velocity, 1, 0).y - near(velocity, -1, 0).y
                - near(velocity, 0, 1).x + near(velocity, 0, -1).x);
}
