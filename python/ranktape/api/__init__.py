"""What `import ranktape` offers: the command's answers as typed values. None of it needs torch."""
