"""The dynamic tunneling systems: Yao's flow and the terminal repeller."""
