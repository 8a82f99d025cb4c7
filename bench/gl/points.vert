#version 330 core
// Each of 1,024 points goes to a texel of its own.
in vec4 x;
out vec4 value;

void main() {
    gl_Position = vec4((vec2(gl_VertexID % 32, gl_VertexID / 32) + 0.5) / 16.0 - 1.0, 0.0, 1.0);
    value = x;
}
