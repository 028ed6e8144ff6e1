"""What is particular to excitation-emission matrices."""
