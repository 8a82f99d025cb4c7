#version 330 core
in vec4 value;
out vec4 texel;

void main() {
    texel = value;
}
