"""PAME: personality-aware multimodal empathetic response generation."""
