// The dye, lit from the side as if it were a relief. This one is written as for Shadertoy.
#include "grid.glsl"
uniform sampler2D dye;

float height(int dx, int dy) {
    return sqrt(length(near(dye, dx, dy).rgb));
}

void mainImage(out vec4 colour, in vec2 at) {
    vec3 normal = normalize(vec3(height(-1, 0) - height(1, 0), height(0, -1) - height(0, 1), 0.35));
    float light = 0.55 + 0.75 * max(dot(normal, normalize(vec3(-0.5, 0.6, 0.6))), 0.0);
    vec3 glow = vec3(0.004, 0.005, 0.012) + light * near(dye, 0, 0).rgb;
    colour = vec4(pow(1.0 - exp(-glow), vec3(0.7)), 1.0);
}
