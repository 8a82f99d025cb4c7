#version 330 core
in vec3 tint;
out vec4 light;

void main() {
    float reach = length(2.0 * gl_PointCoord - 1.0);
    light = vec4(tint * 1.6 * (1.0 - smoothstep(0.3, 1.0, reach)) / (1.0 + 60.0 * reach * reach), 0.0);
}
