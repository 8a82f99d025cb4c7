#version 330 core
// A texel's velocity is the flow through its right and top sides. None goes through a wall.
#include "grid.glsl"
uniform sampler2D velocity;
uniform vec2 iResolution;
out float divergence;

void main() {
    vec2 leaving = near(velocity, 0, 0).xy * step(gl_FragCoord.xy, iResolution - 1.0);
    vec2 entering = vec2(near(velocity, -1, 0).x, near(velocity, 0, -1).y) * step(1.0, gl_FragCoord.xy);
    divergence = leaving.x - entering.x + leaving.y - entering.y;
}
