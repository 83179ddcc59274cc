"""Models of transformers and diffusers, from the Hugging Face hub or from a folder."""
