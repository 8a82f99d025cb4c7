#version 330 core
#include "grid.glsl"
uniform sampler2D velocity, pressure;
uniform vec2 iResolution;
out vec2 flow;

void main() {
    vec2 slope = vec2(near(pressure, 1, 0).x, near(pressure, 0, 1).x) - near(pressure, 0, 0).x;
    flow = (near(velocity, 0, 0).xy - slope) * step(gl_FragCoord.xy, iResolution - 1.0);
}
