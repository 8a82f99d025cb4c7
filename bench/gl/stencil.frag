#version 330 core
uniform sampler2D field;
out vec4 next;

vec4 near(int dx, int dy) {
    ivec2 at = ivec2(gl_FragCoord.xy) + ivec2(dx, dy);
    return texelFetch(field, clamp(at, ivec2(0), textureSize(field, 0) - 1), 0);
}

void main() {
    next = 0.2 * (near(0, 0) + near(1, 0) + near(-1, 0) + near(0, 1) + near(0, -1));
}
