"""The inputs of the text CNN: a vocabulary, texts as token sequences, and an initial vector for each word."""
