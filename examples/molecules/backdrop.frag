#version 330 core
in vec2 v_texcoord;
out vec4 pixel;

void main() {
    float glow = exp(-5.0 * dot(v_texcoord - 0.5, v_texcoord - 0.5));
    pixel = vec4(mix(vec3(0.02, 0.025, 0.05), vec3(0.13, 0.16, 0.24), glow), 1.0);
}
