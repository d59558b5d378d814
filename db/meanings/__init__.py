"""What kinds and names mean. Readers, roll-ups and queries all ask here, so that each word has one definition."""
